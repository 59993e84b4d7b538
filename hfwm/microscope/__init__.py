"""Traces of whole runs, and the page that shows them. Only the page needs Gradio."""
