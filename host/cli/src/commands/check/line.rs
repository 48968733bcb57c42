//! Tests the line in both directions.

use std::time::Instant;

use barepmc_wire::check::Pattern;

use super::report::{Finding, Status};
use super::talk::Talk;

const ECHOES: usize = 8;
const ECHO_LENGTH: usize = 47;
const NOISE: &str = "the cable is bad or too long, or the two ends' rates differ a little. \
                     Try a lower rate at both";

/// The findings, and whether the kernel hears commands.
pub fn test(talk: &mut Talk) -> anyhow::Result<(Vec<Finding>, bool)> {
    if !talk.target.can_send {
        let skipped = Finding::new(Status::Skip, "line", "the kernel takes no commands");
        return Ok((vec![skipped], false));
    }
    if talk.echo("?")?.is_none() && talk.echo("?")?.is_none() {
        let deaf = Finding::new(Status::Fail, "to-board", "no command arrives").because(
            "transmit-only",
            "the board's receive wire is not connected, or its console takes the bytes. \
             Use --listen, and reset the board",
        );
        return Ok((vec![deaf], false));
    }
    let mut findings = from_board(talk)?;
    findings.push(to_board(talk)?);
    Ok((findings, true))
}

pub fn damaged_reports(count: usize) -> Finding {
    Finding::new(Status::Fail, "report", format!("{count} arrived damaged"))
        .because("noisy-line", NOISE)
}

fn from_board(talk: &mut Talk) -> anyhow::Result<Vec<Finding>> {
    let pattern = match talk.target.text_safe {
        true => Pattern::Text,
        false => Pattern::Bytes,
    };
    let start = Instant::now();
    let bytes = talk.pattern(pattern)?.unwrap_or_default();
    let rate = (bytes.len() as f64 / start.elapsed().as_secs_f64()) as u32;
    Ok(vec![
        judge(pattern, &bytes),
        throughput(rate, talk.target.baud),
    ])
}

fn throughput(rate: u32, baud: Option<u32>) -> Finding {
    let Some(most) = baud.map(|baud| baud / 10) else {
        return Finding::new(Status::Info, "throughput", format!("{rate} bytes/s"));
    };
    let detail = format!("{rate} bytes/s of a possible {most}");
    if rate >= most / 2 {
        return Finding::new(Status::Ok, "throughput", detail);
    }
    // Not a failure, since a busy host looks the same.
    Finding::new(Status::Warn, "throughput", detail).because(
        "slow-line",
        "the UART is emulated by firmware or a management controller, or the host is busy",
    )
}

/// Counts the places where `bytes` leave the pattern. A changed byte or a gap is one error.
fn errors(pattern: Pattern, bytes: &[u8]) -> usize {
    let (mut errors, mut position) = (0, 0);
    for (index, &byte) in bytes.iter().enumerate() {
        if byte != pattern.byte(position) {
            errors += 1;
            let goes_on_from = |&at: &usize| {
                pattern.byte(at) == byte && bytes.get(index + 1) == Some(&pattern.byte(at + 1))
            };
            position = (0..256).find(goes_on_from).unwrap_or(position);
        }
        position += 1;
    }
    errors.max(usize::from(bytes.len() != Pattern::LENGTH))
}

fn judge(pattern: Pattern, bytes: &[u8]) -> Finding {
    let (errors, length) = (errors(pattern, bytes), Pattern::LENGTH);
    let detail = format!(
        "{errors} errors, with {} of {length} bytes received",
        bytes.len()
    );
    if errors == 0 {
        return Finding::new(Status::Ok, "from-board", detail);
    }
    let seen = |value: u8| bytes.iter().filter(|&&byte| byte == value).count();
    let is_filtered = |value| seen(value) == 0 || seen(value) >= 2 * length / 256;
    let failure = Finding::new(Status::Fail, "from-board", detail);
    let is_binary = pattern == Pattern::Bytes && bytes.len() > length / 4;
    if is_binary && bytes.is_ascii() {
        failure.because(
            "seven-bit-line",
            "the top bit is lost. Set both ends to 8N1, or use --text-safe",
        )
    } else if is_binary && (0..b' ').chain([0xFF]).any(is_filtered) {
        failure.because(
            "filtered-line",
            "a terminal driver, XON/XOFF or Telnet changes some bytes. Make the line raw, or use \
             --text-safe",
        )
    } else {
        failure.because("noisy-line", NOISE)
    }
}

fn to_board(talk: &mut Talk) -> anyhow::Result<Finding> {
    let mut errors = 0;
    for round in 0..ECHOES {
        let positions = round * ECHO_LENGTH..(round + 1) * ECHO_LENGTH;
        let text: String = positions
            .map(|at| char::from(Pattern::Text.byte(at)))
            .collect();
        errors += usize::from(talk.echo(&text)?.as_deref() != Some(text.as_bytes()));
    }
    let detail = format!("{errors} errors in {ECHOES} echoes of {ECHO_LENGTH} bytes");
    Ok(match errors {
        0 => Finding::new(Status::Ok, "to-board", detail),
        _ => Finding::new(Status::Fail, "to-board", detail).because("noisy-line", NOISE),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(change: impl FnOnce(&mut Vec<u8>)) -> (usize, Option<String>) {
        let mut bytes = (0..=255).cycle().take(4096).collect();
        change(&mut bytes);
        let cause = judge(Pattern::Bytes, &bytes).cause;
        (errors(Pattern::Bytes, &bytes), cause)
    }

    #[test]
    fn less_than_half_the_baud_rate_is_a_slow_line() {
        let [half, less] = [5760, 5759].map(|rate| throughput(rate, Some(115_200)));
        assert_eq!((half.status, less.status), (Status::Ok, Status::Warn));
        assert_eq!(less.cause.as_deref(), Some("slow-line"));
    }

    #[test]
    fn each_kind_of_damage_is_counted_and_named() {
        let named = |errors, cause: &str| (errors, Some(cause.to_owned()));
        assert_eq!(after(|_| ()), (0, None));
        assert_eq!(after(|bytes| bytes[99] ^= 4), named(1, "noisy-line"));
        assert_eq!(
            after(|bytes| drop(bytes.drain(70..86))),
            named(1, "noisy-line")
        );
        assert_eq!(after(|bytes| bytes.truncate(2048)), named(1, "noisy-line"));
        let without_xon = |bytes: &mut Vec<u8>| bytes.retain(|&byte| byte != 0x11);
        assert_eq!(after(without_xon), named(16, "filtered-line"));
    }
}
