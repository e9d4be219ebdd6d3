//! Rules for the servers' modules that the compiler cannot enforce. They are checked on the source
//! text, so nothing has to be built for them.

mod circles;
mod io;
mod source;
