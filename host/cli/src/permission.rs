//! What a user can do about a device that they may not open.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const GROUP_READ_WRITE: u32 = 0o060;

/// The remedy for "permission denied" on `device`.
pub fn remedy(device: &Path) -> String {
    let groups = fs::read_to_string("/etc/group").unwrap_or_default();
    let (gid, mode) = device
        .metadata()
        .map_or((0, 0), |found| (found.gid(), found.mode()));
    remedy_for(&groups, gid, mode)
}

fn remedy_for(groups: &str, gid: u32, mode: u32) -> String {
    let gid_text = gid.to_string();
    let group = groups.lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)? == gid_text).then_some(name)
    });
    match group {
        Some(group) if gid != 0 && mode & GROUP_READ_WRITE == GROUP_READ_WRITE => {
            let join = match std::env::consts::OS {
                "freebsd" => format!("pw groupmod {group} -m $USER"),
                "macos" => format!("dseditgroup -o edit -a $USER -t user {group}"),
                _ => format!("usermod -aG {group} $USER"),
            };
            format!("it belongs to the group {group}; run `sudo {join}`, and log in again")
        }
        _ => "only its owner may use it; give yourself access with chown or a udev rule".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_suggested_only_if_joining_it_helps() {
        let groups = "root:x:0:\ndialout:x:20:\nuucp:x:986:\n";
        assert!(remedy_for(groups, 986, 0o660).contains("the group uucp; run `sudo "));
        assert!(!remedy_for(groups, 20, 0o600).contains("sudo"));
        assert!(!remedy_for(groups, 0, 0o660).contains("sudo"));
    }
}
