//! What is wrong with a fabric.
