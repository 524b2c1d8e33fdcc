//! iPXE scripts.
//!
//! iPXE splits a line at spaces, takes `;`, `&&`, `||` and `#` for syntax, and has no quotes. So a word
//! that is not plain is set as a variable in hex, which is filled in after the line has been split.

use crate::ignition::Entry;
use crate::model::{Boot, Content, Os};

/// For a machine that has nothing to boot from the network. UEFI goes on to its next entry when iPXE fails.
pub(crate) const LOCAL_DISK: &str =
    "#!ipxe\niseq ${platform} efi && exit 1 ||\nsanboot --no-describe --drive 0x80 || exit 1\n";

/// The script that asks for the machine's own. `base` and `query`, which is empty or ends in `&`, must be plain.
///
/// The URL is absolute, since iPXE takes all before a MAC's first colon for a scheme. The serial is last,
/// since an `&` in it is not escaped. `netX` is the card that is booting.
pub(crate) fn entry(base: &str, query: &str) -> String {
    const MACHINE: &str =
        "arch=${buildarch}&mac=${netX/mac}&uuid=${uuid}&serial=${serial:uristring}";
    format!("#!ipxe\nchain {base}/ipxe?{query}{MACHINE}\n")
}

/// From iPXE's name or Linux's. A BIOS build says `i386` on any PC.
pub(crate) fn architecture(name: &str) -> Option<&'static str> {
    match name {
        "i386" | "x86_64" | "amd64" => Some("x86_64"),
        "arm64" | "aarch64" => Some("aarch64"),
        _ => None,
    }
}

pub(crate) struct Request<'a> {
    /// Where the machine reaches this server, with no path.
    pub base: &'a str,
    pub architecture: &'a str,
    /// The URL of the config that the machine's own system starts from.
    pub pointer: &'a str,
}

/// What an installer needs of a config's kernel arguments: to reach the network, and to be seen.
const FOR_INSTALLERS: [&str; 11] = [
    "ip",
    "nameserver",
    "bond",
    "vlan",
    "team",
    "bridge",
    "ifname",
    "rd.route",
    "rd.neednet",
    "net.ifnames",
    "console",
];

/// Boots the system in memory. Fails, with the reason, if iPXE cannot be given an argument as it is.
pub(crate) fn live(
    boot: &Boot,
    content: &Content,
    request: &Request<'_>,
) -> Result<String, String> {
    // Ignition cannot add one to a live system, and stops the boot if one of its own is missing.
    script(
        boot,
        request,
        request.pointer,
        kernel_arguments(boot, content, |_| true),
    )
}

/// Boots the system in memory with the config at `live_config`, and has it installed.
pub(crate) fn installer(
    boot: &Boot,
    content: &Content,
    request: &Request<'_>,
    disk: &str,
    live_config: &str,
) -> Result<String, String> {
    let own = [
        format!("coreos.inst.install_dev={disk}"),
        format!("coreos.inst.ignition_url={}", request.pointer),
    ];
    let is_needed =
        |argument: &str| FOR_INSTALLERS.contains(&argument.split('=').next().unwrap_or(argument));
    script(
        boot,
        request,
        live_config,
        own.into_iter()
            .chain(kernel_arguments(boot, content, is_needed))
            .collect(),
    )
}

/// The policy's, and then those of the config that are wanted.
fn kernel_arguments(
    boot: &Boot,
    content: &Content,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<String> {
    let (early, unwanted) = content.ignition.kernel_arguments();
    let configs = early
        .iter()
        .chain(&content.os.kernel_arguments)
        .flat_map(|text| Os::split_arguments(text));
    let all = boot
        .args
        .iter()
        .flat_map(|text| Os::split_arguments(text))
        .chain(configs.filter(|it| is_wanted(it)));
    all.filter(|argument| !unwanted.iter().any(|it| it == argument))
        .map(str::to_owned)
        .collect()
}

fn script(
    boot: &Boot,
    request: &Request<'_>,
    config: &str,
    own: Vec<String>,
) -> Result<String, String> {
    let url = |asset: &str| {
        let asset = asset.replace("{arch}", request.architecture);
        if asset.contains("://") {
            asset
        } else {
            format!("{}/assets/{}", request.base, asset.trim_start_matches('/'))
        }
    };
    // UEFI loads only the initrds that the kernel's line names.
    let mut arguments: Vec<String> = (0..boot.initrd.len())
        .map(|number| format!("initrd=initrd{number}"))
        .collect();
    // With no rootfs it is Flatcar, or CoreOS with that among its initrds. Neither minds the other's arguments.
    arguments.push(match &boot.rootfs {
        Some(rootfs) => format!("coreos.live.rootfs_url={}", url(rootfs)),
        None => "flatcar.first_boot=1".to_owned(),
    });
    arguments.extend(["ignition.firstboot", "ignition.platform.id=metal"].map(str::to_owned));
    arguments.push(format!("ignition.config.url={config}"));
    arguments.extend(own);

    let mut script = "#!ipxe\n".to_owned();
    let words = [url(&boot.kernel)].into_iter().chain(arguments).enumerate();
    let line = words
        .map(|(number, text)| word(&text, &format!("word{number}"), &mut script))
        .collect::<Result<Vec<_>, _>>()?;
    script += &format!("kernel {}\n", line.join(" "));
    for (number, initrd) in boot.initrd.iter().enumerate() {
        let source = word(&url(initrd), &format!("initrd{number}"), &mut script)?;
        script += &format!("initrd --name initrd{number} {source}\n");
    }
    Ok(script + "boot\n")
}

/// Adds the line that sets the variable, if one is needed.
fn word(text: &str, variable: &str, script: &mut String) -> Result<String, String> {
    // iPXE fills in a variable's own text again.
    if text.contains("${") || text.contains(char::is_control) {
        return Err(format!(
            "iPXE cannot pass on the {}, which holds `${{` or a control character",
            Entry::KernelArgument(text.to_owned())
        ));
    }
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "=.,:/_-+@%?&~[]".contains(c));
    if is_plain {
        return Ok(text.to_owned());
    }
    let bytes: Vec<String> = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    *script += &format!("set {variable}:hex {}\n", bytes.join(":"));
    Ok(format!("${{{variable}:string}}"))
}
