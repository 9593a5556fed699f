//! What a device reports and keeps when things go wrong around it.
