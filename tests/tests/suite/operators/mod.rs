//! Operators, time and files.
