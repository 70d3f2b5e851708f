RECORDED = "What is the capital of France?"
REWORDED = "Please tell me, what is the capital of France?"


class Anything:
    """The laxest matcher that there can be."""

    def __init__(self):
        self.texts = {}

    def index(self, key, texts):
        self.texts[key] = texts

    def remove(self, key):
        del self.texts[key]

    def match(self, texts, keys):
        return keys[0], 1.0
