//! FP16 that repairs itself, and INT8 from pictures.
