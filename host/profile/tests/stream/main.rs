//! The decoder and the model, against synthetic streams and recordings of the demo kernel.

mod captures;
mod console;
mod damage;
mod diagnosis;
mod fixtures;
mod limits;
mod model;
mod reference;
mod streams;
mod support;
