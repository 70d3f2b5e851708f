"""What is left out of a stored request: secrets, volatile parts and this machine's folders.

To scrub is to take the secrets out. Start at `redaction`, which does that with the other modules:

    finder                     walks a request or a response, and reports the secrets that have a name
    bodies, cookies,           find them in each of those places
    subprotocols, environment
    fields                     hides the JSON fields that `redact` names
    names, looks, secrets      judge a name, a value, and the two together
    shapes                     finds well-known keys in any text
    encodings                  finds a secret again, however it is escaped
    markers                    what is written in a secret's place

`template` matches a sent request with a scrubbed one. `volatile` and `folders` hide nothing:
they only keep parts of a request out of its key.
"""
