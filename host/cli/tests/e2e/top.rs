//! `top`, in a pipe and on a terminal.

use std::fs::File;
use std::io::{Read, Write};

use rustix::fs::{Mode, OFlags, open};
use rustix::termios::{LocalModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use crate::support::bench::Adapter;
use crate::support::{Sandbox, assert_near, wait_for};

#[test]
fn without_a_terminal_it_prints_tables() {
    let outcome = Sandbox::new()
        .run("top --demo split --cpu core2 -e instructions")
        .succeeds();
    assert!(!outcome.stdout.contains('\x1b'));
    let share = |function| {
        let row = outcome
            .stdout
            .lines()
            .rfind(|line| line.ends_with(function))
            .unwrap();
        row.trim_start()
            .split('%')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    assert_near(
        "the ratio",
        share("three_quarters") / share("one_quarter"),
        3.0,
        0.15,
    );
}

#[test]
fn with_data_it_shows_variables() {
    let words = "top --data --demo data --append rounds=8 --cpu corei7";
    let outcome = Sandbox::new().run(words).succeeds();
    let mut lines = outcome.stdout.lines();
    let row = lines.rfind(|line| line.ends_with(" hot_table")).unwrap();
    let share = row.trim_start().split('%').next().unwrap();
    assert_near("hot_table", share.parse().unwrap(), 75.0, 4.0);
    outcome.prints("dc-misses of loads only, ");
}

#[test]
fn it_takes_keys_and_leaves_the_terminal_as_it_was() {
    let sandbox = Sandbox::new();
    let adapter = Adapter::plug_in(&sandbox, "tty");
    let terminal = File::from(
        open(
            sandbox.path("tty"),
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .unwrap(),
    );
    tcsetwinsize(
        &terminal,
        Winsize {
            ws_row: 24,
            ws_col: 100,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )
    .unwrap();
    let mut cooked = tcgetattr(&terminal).unwrap();
    cooked.local_modes |= LocalModes::ICANON | LocalModes::ECHO;
    tcsetattr(&terminal, OptionalActions::Now, &cooked).unwrap();

    let mut command =
        sandbox.barepmc("top --demo serve --cpu core2 -e instructions -I 0.2 --cumulative");
    command.env("TERM", "xterm").env("NO_COLOR", "1");
    let mut tool = sandbox.spawn_on(&terminal, &mut command);
    let mut user = File::from(adapter.far_end());
    rustix::io::ioctl_fionbio(&user, true).unwrap();
    let mut shown = Vec::new();
    for (keys, awaited) in [
        ("", "user_work"),
        ("\r", "callers"),
        (" ", "PAUSED"),
        ("q", "\x1b[?1049l"),
    ] {
        let from = shown.len();
        user.write_all(keys.as_bytes()).unwrap();
        wait_for(awaited, || {
            let _ = user.read_to_end(&mut shown);
            String::from_utf8_lossy(&shown[from..])
                .contains(awaited)
                .then_some(())
        });
    }
    wait_for("the end", || {
        let ended = tool.has_ended();
        let _ = user.read_to_end(&mut shown);
        ended.then_some(())
    });
    let shown = String::from_utf8_lossy(&shown);
    assert_eq!(tool.wait().code, Some(0), "{shown}");
    assert!(
        shown.rfind("\x1b[?25h") > shown.rfind("\x1b[?25l"),
        "the cursor is hidden"
    );
    assert!(!shown.contains("\x1b[38;5;"), "NO_COLOR was ignored");
    assert_eq!(
        tcgetattr(&terminal).unwrap().local_modes,
        cooked.local_modes
    );
}
