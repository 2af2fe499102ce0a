//! Checkpoints and files in a bucket of a real MinIO.

mod answers;
mod checkpoints;
mod cluster;
mod crashes;
mod golden;
mod keys;
mod relay;
mod rig;
mod settings;
mod sink;
mod source;
mod tls;
