"""`conditional` for antenna panels: precoders of any rank, and joint channels."""
