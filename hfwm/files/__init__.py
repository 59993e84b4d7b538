"""From a file's bytes to its text. Nothing here needs torch, or opens anything but those bytes.

`formats` says what a file is, and `extraction` gets its text, with `encoding`, `markup` and `pdf`.
`reading` is the way in: it has the parsers run in a `child` process, whose memory and time are
capped.
"""
