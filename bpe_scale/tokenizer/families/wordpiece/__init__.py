"""BERT's vocabularies, as far as `extend` needs them: their words, longest match, and their files.

Inside this package a word is a space and then its text. So is a piece that starts a word, and a
continuation is its text alone: "play", "##ing" is b" play", b"ing". Joining two pieces is then
concatenation, as it is for the learner's other tokens.
"""
