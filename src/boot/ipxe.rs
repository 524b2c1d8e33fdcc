//! Writes iPXE scripts.
//!
//! iPXE splits a line at spaces, takes `;`, `&&`, `||` and `#` for syntax, and has no quotes. So a
//! word with a special character is set as a variable in hex, which iPXE expands only after it has
//! split the line.

use super::arguments;
use super::inputs::BootInputs;
use super::installer::SELECTED_DISK_LINK;
use crate::ignition::Entry;
use crate::model::InstallDisk;

/// The script for a machine that has nothing to boot from the network. UEFI goes on to its next
/// boot entry when iPXE fails.
pub(crate) const LOCAL_DISK_SCRIPT: &str = "#!ipxe\n\
    iseq ${platform} efi && exit 1 ||\n\
    sanboot --no-describe --drive 0x80 || exit 1\n";

/// Without these kernel arguments, a live image that has installer settings of its own boots into
/// its installer.
pub(crate) const WITHOUT_INSTALLER: [&str; 2] = [
    "systemd.unit=multi-user.target",
    "systemd.mask=coreos-installer.service",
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

/// Writing a script fails, with the reason, if iPXE cannot pass an argument on unchanged.
impl BootInputs<'_> {
    /// Writes the script that runs the system in memory.
    pub fn in_memory_script(&self) -> Result<String, String> {
        let arguments = arguments::in_memory(self.boot, self.content);
        self.write_script(self.pointer_url, &arguments)
    }

    /// Writes the script that boots the installer, whose own Ignition config is at `config_url`.
    pub fn installer_script(&self, disk: &InstallDisk, config_url: &str) -> Result<String, String> {
        let disk = match disk {
            InstallDisk::Path(path) => path,
            InstallDisk::Selector(_) => SELECTED_DISK_LINK,
        };
        let device = format!("coreos.inst.install_dev={disk}");
        let pointer = format!("coreos.inst.ignition_url={}", self.pointer_url);
        let mut arguments = vec![device.as_str(), pointer.as_str()];
        arguments.extend(arguments::of_installer(self.boot, self.content));
        self.write_script(config_url, &arguments)
    }

    /// Writes the script that boots the installer's system with no installer, to erase a disk.
    pub fn eraser_script(&self, config_url: &str) -> Result<String, String> {
        let mut arguments = arguments::of_installer(self.boot, self.content);
        arguments.extend(WITHOUT_INSTALLER);
        self.write_script(config_url, &arguments)
    }

    fn write_script(&self, config_url: &str, extra_arguments: &[&str]) -> Result<String, String> {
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
        kernel_line.extend(extra_arguments.iter().copied().map(str::to_owned));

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
