"""The providers' formats, written from their documents and sharing no code with the product.

Each module has `read`, which fills in a request's neutral view or raises `Refusal`; `answer`, which gives
the whole reply and its stream; and the bodies for `count` and `error`.
"""
