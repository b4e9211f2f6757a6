"""The search for a report. It is not normative, and may choose differently on another CPU."""
