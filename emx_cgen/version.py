"""The release number, apart so that reading it imports nothing."""

VERSION = "1.2.0"
