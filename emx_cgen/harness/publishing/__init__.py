"""What is made from the expectations for people to read: ONNX_SUPPORT.md, the site and the badge."""
