"""Reading, walking and replacing files, whatever the tool."""
