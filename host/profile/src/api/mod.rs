//! The promised interface. Its types wrap the model, which is therefore free to change.

mod decoder;
mod detail;
mod error;
mod event;
mod profile;
mod recording;
mod sample;

pub use decoder::Decoder;
pub use detail::{Access, Branch};
pub use error::{Error, ErrorKind};
pub use event::{Event, Function};
pub use profile::{Profile, Symbols};
pub use recording::{Options, Recording, Task};
pub use sample::{Frame, Sample};
