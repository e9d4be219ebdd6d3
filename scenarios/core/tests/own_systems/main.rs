//! The testbed as a user with a system of their own meets it. No bundled system is linked here.

mod chaos;
mod hunting;
mod invariants;
mod ready;
mod shapes;
mod shrinking;
mod toys;
