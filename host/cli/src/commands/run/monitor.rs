//! QEMU's control socket (QMP), which can look into a kernel that is past talking.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::{Value, json};

use crate::qemu::option_value;

const PATIENCE: Duration = Duration::from_secs(60);

/// A socket that waits for QEMU.
pub struct Invitation {
    listener: UnixListener,
    /// What makes QEMU connect, and hold the guest until it is told to go on.
    pub arguments: [OsString; 3],
    _folder: tempfile::TempDir,
}

impl Invitation {
    pub fn new() -> anyhow::Result<Self> {
        let listen = |folder: io::Result<tempfile::TempDir>| {
            let folder = folder?;
            let path = folder.path().join("qmp");
            let listener = UnixListener::bind(&path)?;
            listener.set_nonblocking(true)?;
            let mut address = OsString::from("unix:");
            address.push(option_value(path));
            io::Result::Ok(Self {
                listener,
                arguments: ["-S".into(), "-qmp".into(), address],
                _folder: folder,
            })
        };
        // A socket's path is limited to about 100 bytes, which $TMPDIR may exceed.
        listen(tempfile::tempdir())
            .or_else(|_| listen(tempfile::tempdir_in("/tmp")))
            .context("cannot make a socket for QEMU's monitor")
    }

    /// QEMU's connection, if it has made one.
    pub fn accept(&self) -> io::Result<Option<Monitor>> {
        match self.listener.accept() {
            Ok((stream, _)) => {
                stream.set_nonblocking(false)?;
                stream.set_read_timeout(Some(PATIENCE))?;
                let stream = BufReader::new(stream);
                Ok(Some(Monitor {
                    stream,
                    powered_off: false,
                }))
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }
}

pub struct Monitor {
    stream: BufReader<UnixStream>,
    powered_off: bool,
}

impl Monitor {
    fn receive(&mut self) -> anyhow::Result<Value> {
        let mut line = String::new();
        if self.stream.read_line(&mut line)? == 0 {
            bail!("QEMU closed its monitor");
        }
        let message: Value = serde_json::from_str(&line)?;
        self.powered_off |=
            message["event"] == "SHUTDOWN" && message["data"]["reason"] == "guest-shutdown";
        Ok(message)
    }

    fn execute(&mut self, command: &str, arguments: Value) -> anyhow::Result<Value> {
        let request = json!({"execute": command, "arguments": arguments});
        let stream = self.stream.get_mut();
        stream.write_all(request.to_string().as_bytes())?;
        loop {
            let mut message = self.receive()?;
            if let Some(error) = message.get("error") {
                bail!("QEMU refused `{command}`: {}", error["desc"]);
            }
            if let Some(result) = message.get_mut("return") {
                return Ok(result.take());
            }
        }
    }

    /// Returns once QEMU has built the machine and loaded the kernel.
    pub fn greet(&mut self) -> anyhow::Result<()> {
        self.execute("qmp_capabilities", json!({}))?;
        self.execute("query-status", json!({})).map(drop)
    }

    pub fn resume(&mut self) -> anyhow::Result<()> {
        self.execute("cont", json!({})).map(drop)
    }

    pub fn pause(&mut self) -> anyhow::Result<()> {
        self.execute("stop", json!({})).map(drop)
    }

    /// The answer to a command of the human monitor, as seen from `cpu`.
    pub fn ask(&mut self, cpu: u16, command: &str) -> anyhow::Result<String> {
        let arguments = json!({"command-line": command, "cpu-index": cpu});
        let answer = self.execute("human-monitor-command", arguments)?;
        Ok(answer.as_str().unwrap_or_default().into())
    }

    /// Whether the guest turned the machine off, rather than reset it. For after QEMU's end.
    pub fn saw_power_off(mut self) -> bool {
        while self.receive().is_ok() {}
        self.powered_off
    }
}
