//! The fuzz target for a BMC's answers. The real client talks to a scripted BMC in memory.
//!
//! Each line of the input is one answer: its status, a header and its body, with tabs between them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::connection::Connection;
use super::error::BmcError;
use super::redfish::{Redfish, Reset};
use super::trust;
use crate::fuzz::assert_printable;
use crate::model::RedfishAddress;
use crate::secrets::bmc::Credentials;

/// A connection to this host goes to the script.
pub(super) const HOST: &str = "bmc.invalid";

thread_local! {
    static ANSWERS: RefCell<VecDeque<String>> = RefCell::default();
}

/// Whatever the BMC says, the client ends, and shows nothing that a terminal would obey.
pub(crate) fn redfish(bytes: &[u8]) {
    let script = String::from_utf8_lossy(bytes);
    ANSWERS.set(script.lines().map(http_response).collect());
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().build().expect("a runtime starts");
    let boots_by_http = bytes.len() % 2 == 1;
    if let Err(error) = runtime.block_on(start_machine(boots_by_http)) {
        assert_printable(&error.to_string());
    }
}

async fn start_machine(boots_by_http: bool) -> Result<(), BmcError> {
    let url = url::Url::parse(&format!("https://{HOST}/")).expect("the URL is valid");
    let login = Credentials {
        username: "root".to_owned(),
        password: "password".into(),
        ca_pem: None,
        version: String::new(),
    };
    let tls = trust::client_config(Some(vec![0; 32]), None).expect("TLS can be set up");
    let connection = Connection::new(url.clone(), tls, &login, Duration::from_secs(60));
    let mut redfish = Redfish::new(connection, RedfishAddress { url, boots_by_http });
    let system = redfish.system().await?;
    assert_printable(&system.power_state().to_string());
    for identifier in redfish.identifiers(&system).await? {
        assert_printable(&identifier.to_string());
    }
    redfish.boot_from_network_once(&system).await?;
    redfish.reset(&system, Reset::On).await
}

/// The client reads the first `Retry-After`, so a busy BMC costs the fuzzer no time.
fn http_response(line: &str) -> String {
    let mut fields = line.splitn(3, '\t');
    let [status, header, body] = [(); 3].map(|()| fields.next().unwrap_or_default());
    let length = body.len();
    format!(
        "HTTP/1.1 {status} Status\r\nRetry-After: 0\r\nContent-Length: {length}\r\n\
         {header}\r\n\r\n{body}"
    )
}

pub(super) fn connect() -> DuplexStream {
    let (client, server) = tokio::io::duplex(1 << 20);
    tokio::spawn(answer_once(server));
    client
}

/// Closes the connection after one answer, so that the client never waits for the rest of it.
async fn answer_once(stream: DuplexStream) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut length = 0;
    loop {
        let mut line = String::new();
        stream.read_line(&mut line).await?;
        if line.trim().is_empty() {
            break;
        }
        if let Some(text) = line.strip_prefix("Content-Length:") {
            length = text.trim().parse().expect("the client sends a number");
        }
    }
    stream.read_exact(&mut vec![0; length]).await?;
    let answer = ANSWERS.with_borrow_mut(VecDeque::pop_front);
    let answer = answer.unwrap_or_default();
    stream.write_all(answer.as_bytes()).await
}
