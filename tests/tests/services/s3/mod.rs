//! Checkpoints and files on S3.
