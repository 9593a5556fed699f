//! Finds the cause of a failure in a builder's log.
