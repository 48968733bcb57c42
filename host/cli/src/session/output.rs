//! Where a recording goes: a file, standard output or a TCP connection.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};

use crate::{exit, reading, target, term};

/// A listener that takes nothing for this long has gone.
const SEND_LIMIT: Duration = Duration::from_secs(30);

enum Sink {
    /// A file that is not touched before the first write.
    Unopened(PathBuf),
    Open(Box<dyn Write>),
}

/// A recording's destination. Nothing is buffered, so all that has arrived survives a `kill -9`.
pub struct Output {
    sink: Sink,
    name: String,
    written: u64,
}

impl Output {
    /// Checks that `destination` can be written, but leaves an earlier file there as it is.
    /// `-` is standard output, and `HOST:PORT` a TCP connection.
    pub fn prepare(destination: &Path) -> anyhow::Result<Self> {
        let name = destination.display().to_string();
        let sink = if name == "-" {
            if io::stdout().is_terminal() {
                return Err(exit::usage(
                    "a recording is binary\nhelp: send it to a file or a pipe",
                ));
            }
            Sink::Open(Box::new(term::stdout()))
        } else if let Some(port) = tcp_port(&name) {
            let remedy = format!(
                "listen there first, as with `nc -l {port} > FILE`, or write ./{name} for a file"
            );
            let stream = target::connect_tcp(&name, &remedy)?;
            stream.set_write_timeout(Some(SEND_LIMIT))?;
            Sink::Open(Box::new(stream))
        } else {
            check_writable(destination).with_context(|| format!("cannot write {name}"))?;
            Sink::Unopened(destination.into())
        };
        Ok(Self {
            sink,
            name,
            written: 0,
        })
    }

    /// As [`Output::prepare`], for a command that prints results of its own.
    pub fn beside_results(destination: &Path) -> anyhow::Result<Self> {
        if destination == "-" {
            return Err(exit::usage(
                "standard output cannot take both the recording and the results\n\
                 help: save the recording to a file",
            ));
        }
        Self::prepare(destination)
    }

    /// Whether what is written can be read back. For before the first write.
    pub fn is_file(&self) -> bool {
        matches!(&self.sink, Sink::Unopened(path) if path.is_file() || !path.exists())
    }

    /// How many bytes it has taken.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Appends bytes. The first call moves an earlier recording to `NAME.old`.
    pub fn write(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        if let Sink::Unopened(path) = &self.sink {
            let file = replace(path).with_context(|| format!("cannot write {}", self.name))?;
            self.sink = Sink::Open(Box::new(file));
        }
        if let Sink::Open(sink) = &mut self.sink {
            let result = sink.write_all(bytes).and_then(|()| sink.flush());
            result.map_err(|error| self.explain(error))?;
        }
        self.written += bytes.len() as u64;
        Ok(())
    }

    fn explain(&self, error: io::Error) -> anyhow::Error {
        let (name, kept) = (&self.name, term::grouped(self.written));
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => anyhow!(
                "the disk is full; {name} keeps the first {kept} bytes, which can be read\n\
                 help: free some space, or record elsewhere with -o"
            ),
            _ => anyhow!("cannot write {name} after {kept} bytes: {error}"),
        }
    }
}

fn tcp_port(name: &str) -> Option<u16> {
    let (host, port) = name.rsplit_once(':')?;
    port.parse()
        .ok()
        .filter(|_| !host.is_empty() && !host.contains('/'))
}

fn check_writable(path: &Path) -> anyhow::Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => bail!("it is a folder\nhelp: name a file in it"),
        // Opening and closing a pipe would end its reader.
        Ok(found) if !found.is_file() => {}
        Ok(_) => {
            OpenOptions::new().write(true).open(path)?;
            let mut magic = [0; 4];
            let read =
                File::open(path).and_then(|mut file| io::Read::read_exact(&mut file, &mut magic));
            if read.is_ok() && magic == *b"\x7fELF" {
                bail!("it is an ELF file, not a recording\nhelp: name ELF files with --elf");
            }
        }
        Err(_) => drop(tempfile::tempfile_in(
            Path::new(".").join(path).parent().unwrap_or(path),
        )?),
    }
    Ok(())
}

fn replace(path: &Path) -> io::Result<File> {
    let has_content = fs::metadata(path).is_ok_and(|found| found.is_file() && found.len() > 0);
    if has_content && !reading::is_descriptor(path) {
        // A link stays, and what it leads to is kept.
        let earlier = path.canonicalize()?;
        fs::rename(&earlier, earlier.with_added_extension("old"))?;
    }
    reading::create(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_a_colon_is_a_file_unless_it_looks_like_an_address() {
        assert_eq!(tcp_port("127.0.0.1:9000"), Some(9000));
        assert_eq!(tcp_port("[::1]:9000"), Some(9000));
        for file in ["./run:1", "12:30.data", ":80", "out"] {
            assert_eq!(tcp_port(file), None, "{file}");
        }
    }
}
