"""Model requests, from the agent through the features to the provider and back.

server        sorts requests, and takes each model request through the rest
request       reads one: its body, and who sent it and why
loop          asks the provider, answers what is ours to answer, and asks again
to_provider   one request to the provider, and its reply
fallback      what to leave out if the provider refuses it
upstream      what features may ask of the provider on a conversation's cache
to_agent      the one reply that the agent sees
pipeline      the features' hooks
"""
