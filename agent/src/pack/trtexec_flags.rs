//! What to tell someone who pasted a flag of `trtexec`.

/// Stoker's way to say the same, if `flag` is one of trtexec's.
pub fn advice(flag: &str) -> Option<String> {
    (flag == "--fp16").then(|| "use --precision fp16".into())
}
