//! Writes iPXE scripts.
//!
//! iPXE splits a line at spaces, takes `;`, `&&`, `||` and `#` for syntax, and has no quotes. So a
//! word with a special character is set as a variable in hex, which iPXE expands only after it has
//! split the line.

use crate::ignition::Entry;
use crate::model::{Boot, Content, Os};

/// The script for a machine that has nothing to boot from the network. UEFI goes on to its next
/// boot entry when iPXE fails.
pub(crate) const LOCAL_DISK_SCRIPT: &str = "#!ipxe\n\
    iseq ${platform} efi && exit 1 ||\n\
    sanboot --no-describe --drive 0x80 || exit 1\n";

/// The kernel arguments of a config that its installer gets too: those for network and console.
const INSTALLER_ARGUMENTS: [&str; 11] = [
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

/// Returns the script that sends the machine's identifiers to `/ipxe`, to get its own script.
///
/// `query` is empty or ends in `&`. Neither it nor `base_url` may need quoting.
pub(crate) fn chain_script(base_url: &str, query: &str) -> String {
    // `netX` is the card that is booting. The serial is last, since an `&` in it is not escaped.
    const IDENTIFIERS: &str =
        "arch=${buildarch}&mac=${netX/mac}&uuid=${uuid}&serial=${serial:uristring}";
    // The URL is absolute, since iPXE takes all before a MAC address's first colon for a scheme.
    format!("#!ipxe\nchain {base_url}/ipxe?{query}{IDENTIFIERS}\n")
}

/// Turns iPXE's, Go's or Linux's name for an architecture into Linux's. None if it is not served.
pub(crate) fn architecture(name: &str) -> Option<&'static str> {
    match name {
        // A BIOS build of iPXE says `i386` on any PC.
        "i386" | "x86_64" | "amd64" => Some("x86_64"),
        "arm64" | "aarch64" => Some("aarch64"),
        _ => None,
    }
}

/// The inputs of a script that boots one machine from the network.
///
/// Writing the script fails, with the reason, if iPXE cannot pass an argument on unchanged.
pub(crate) struct BootScript<'a> {
    /// The kernel, the initrds and the policy's kernel arguments.
    pub boot: &'a Boot,
    /// The machine's config, for its kernel arguments.
    pub content: &'a Content,
    /// The URL at which the machine reaches this server, with no path.
    pub base_url: &'a str,
    pub architecture: &'a str,
    /// The URL of the pointer config that the machine's own system starts from.
    pub pointer_url: &'a str,
}

impl BootScript<'_> {
    /// Writes the script that runs the system in memory.
    pub fn in_memory(&self) -> Result<String, String> {
        // The script passes all kernel arguments. Ignition cannot add one to a system in memory,
        // and stops the boot if one that its config asks for is missing.
        self.write(self.pointer_url, self.kernel_arguments(|_| true))
    }

    /// Writes the script that boots the installer, whose own Ignition config is at `config_url`.
    pub fn installer(&self, disk: &str, config_url: &str) -> Result<String, String> {
        let mut arguments = vec![
            format!("coreos.inst.install_dev={disk}"),
            format!("coreos.inst.ignition_url={}", self.pointer_url),
        ];
        arguments.extend(self.kernel_arguments(is_installer_argument));
        self.write(config_url, arguments)
    }

    /// The policy's kernel arguments, and then the config's that `is_wanted` accepts. Any that the
    /// config says should not exist are left out.
    fn kernel_arguments(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let (should_exist, should_not_exist) = self.content.ignition.kernel_arguments();
        let from_policy = self
            .boot
            .args
            .iter()
            .flat_map(|text| Os::split_arguments(text));
        let from_config = should_exist
            .iter()
            .chain(&self.content.os.kernel_arguments)
            .flat_map(|text| Os::split_arguments(text))
            .filter(|argument| is_wanted(argument));
        from_policy
            .chain(from_config)
            .filter(|argument| !should_not_exist.iter().any(|unwanted| unwanted == argument))
            .map(str::to_owned)
            .collect()
    }

    fn write(&self, config_url: &str, extra_arguments: Vec<String>) -> Result<String, String> {
        let mut kernel_line = vec![self.asset_url(&self.boot.kernel)];
        // UEFI loads only the initrds that the kernel's command line names.
        for number in 0..self.boot.initrd.len() {
            kernel_line.push(format!("initrd=initrd{number}"));
        }
        // A system with no rootfs is Flatcar, or CoreOS with the rootfs among its initrds. Each
        // ignores the other's arguments.
        kernel_line.push(match &self.boot.rootfs {
            Some(rootfs) => format!("coreos.live.rootfs_url={}", self.asset_url(rootfs)),
            None => "flatcar.first_boot=1".to_owned(),
        });
        kernel_line.push("ignition.firstboot".to_owned());
        kernel_line.push("ignition.platform.id=metal".to_owned());
        kernel_line.push(format!("ignition.config.url={config_url}"));
        kernel_line.extend(extra_arguments);

        let mut script = "#!ipxe\n".to_owned();
        let mut words = Vec::new();
        for (number, text) in kernel_line.iter().enumerate() {
            words.push(quote(text, &format!("word{number}"), &mut script)?);
        }
        script += &format!("kernel {}\n", words.join(" "));
        for (number, initrd) in self.boot.initrd.iter().enumerate() {
            let name = format!("initrd{number}");
            let url = quote(&self.asset_url(initrd), &name, &mut script)?;
            script += &format!("initrd --name {name} {url}\n");
        }
        Ok(script + "boot\n")
    }

    /// An asset is a URL, or the name of a file in `--assets`. Either may contain `{arch}`.
    fn asset_url(&self, asset: &str) -> String {
        let asset = asset.replace("{arch}", self.architecture);
        if asset.contains("://") {
            return asset;
        }
        format!("{}/assets/{}", self.base_url, asset.trim_start_matches('/'))
    }
}

fn is_installer_argument(argument: &str) -> bool {
    let key = argument.split('=').next().unwrap_or(argument);
    INSTALLER_ARGUMENTS.contains(&key)
}

/// Returns `text` as one word of a command. If it has special characters, this adds a line to
/// `script` that sets `variable`, and returns a reference to that.
fn quote(text: &str, variable: &str, script: &mut String) -> Result<String, String> {
    // iPXE expands variables inside a variable's value too.
    if text.contains("${") || text.contains(char::is_control) {
        return Err(format!(
            "iPXE cannot pass on the {}, which holds `${{` or a control character",
            Entry::KernelArgument(text.to_owned())
        ));
    }
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "=.,:/_-+@%?&~[]".contains(c);
    if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_safe) {
        return Ok(text.to_owned());
    }
    let bytes: Vec<String> = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    *script += &format!("set {variable}:hex {}\n", bytes.join(":"));
    Ok(format!("${{{variable}:string}}"))
}
