"""A page that shows each watermark at work, beside an unmarked answer.

The browser owns the form and sends all of it with every request. The server owns one record of what
was run, and draws the whole screen from the two. Read `visitor.py`, then `screen.py`.
"""
