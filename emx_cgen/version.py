"""The release number, apart so that reading it imports nothing."""

VERSION = "1.1.0"
