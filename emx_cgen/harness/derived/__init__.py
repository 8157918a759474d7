"""The suite `derived`: cases for every cell of the standard, generated from the schemas and the official cases."""
