"""Figures, tables and charts, shown as a self-contained page or in a terminal.

Build a `blocks.Page` once, then hand it to `html.render_page` or `terminal.print_page`. Every string in it is
treated as plain text.
"""
