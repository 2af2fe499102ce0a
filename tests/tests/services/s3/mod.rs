//! Checkpoints and files in a bucket of a real MinIO.

mod checkpoints;
mod crashes;
mod golden;
mod relay;
mod rig;
mod settings;
mod sink;
mod source;
mod tls;
