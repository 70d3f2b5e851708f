import os
import unittest

from assistant import ask

import cuemark


@cuemark.use_cassette("cassettes/capitals.json", record=os.environ.get("RECORD", "none"))
class Capitals(unittest.TestCase):
    def test_france(self):
        self.assertIn("Paris", ask("What is the capital of France?"))
