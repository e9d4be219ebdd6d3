//! What a program sees as a guest. Each test's program is a closure in it: this binary runs itself.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod confinement;
mod files;
mod network;
mod processes;
mod rig;
mod time;
