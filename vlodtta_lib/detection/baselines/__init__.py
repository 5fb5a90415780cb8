"""The methods that the paper compares with, ported from classification as its section 4.1 describes."""
