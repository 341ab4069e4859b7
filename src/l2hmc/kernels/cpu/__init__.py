"""The CPU's engine: stencils compiled to vector code for the processor at hand."""
