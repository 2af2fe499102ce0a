//! What people look at: the web monitor, in a browser too, and the progress bar on a terminal.

mod bar;
mod browser;
mod page;
mod rig;
mod server;
