//! Samples, and judging answers as their task does.
