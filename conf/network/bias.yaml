kind: bias
