"""The 3GPP codebooks of TS 38.214 5.2.2.2, at ranks 1 to 4, with the fields of TS 38.212 6.3."""
