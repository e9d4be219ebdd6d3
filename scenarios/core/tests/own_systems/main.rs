//! The testbed as a user with a system of their own meets it. No bundled system is linked here.

mod chaos;
mod invariants;
mod ready;
mod shrinking;
mod toys;
