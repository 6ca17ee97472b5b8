// A real OpenID Connect provider on loopback. Whoever signs in types a name; its part before the dash is their group.
// Given a folder with a certificate in TLS_FOLDER, it serves HTTPS, and also ends TLS in front of Tollgate.
const { readFileSync, writeFileSync } = require("node:fs");
const net = require("node:net");
const { pathToFileURL } = require("node:url");

/** Everyone gives the same address. The name's part after the dash says whether it is verified, if it says either. */
function claimsOf(sub) {
  const [group, rest] = sub.split("-");
  const email_verified = { verified: true, unverified: false }[rest];
  return { sub, name: sub, groups: [group], email: "admin@example.com", email_verified };
}

const folder = process.env.TLS_FOLDER;
const tls = folder && { cert: readFileSync(`${folder}/certificate.pem`), key: readFileSync(`${folder}/key.pem`) };

const listen = (server) =>
  new Promise((resolve) => server.listen(0, "127.0.0.1", () => resolve(server.address().port)));

/** Passes connections on to the port in the file `upstream`, and writes its own address to the file `public_url`. */
async function startProxy() {
  const proxy = require("node:tls").createServer(tls, (outer) => {
    const inner = net.connect(Number(readFileSync(`${folder}/upstream`, "utf8")), "127.0.0.1");
    outer.on("error", () => inner.destroy()).pipe(inner);
    inner.on("error", () => outer.destroy()).pipe(outer);
  });
  const url = `https://127.0.0.1:${await listen(proxy)}`;
  writeFileSync(`${folder}/public_url`, url);
  return url;
}

async function main() {
  const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider")));
  const scheme = tls ? "https" : "http";
  const server = require(`node:${scheme}`).createServer(tls ?? {});
  const port = await listen(server);

  const provider = new Provider(`${scheme}://127.0.0.1:${port}`, {
    clients: [
      {
        client_id: "tollgate",
        client_secret: process.env.CLIENT_SECRET,
        // A native client's loopback address may have any port, and without a proxy the server's is not known yet.
        application_type: tls ? "web" : "native",
        redirect_uris: [`${tls ? await startProxy() : "http://127.0.0.1"}/sign-in/oidc/callback`],
      },
    ],
    claims: { profile: ["name"], email: ["email", "email_verified"], groups: ["groups"] },
    cookies: { keys: [process.env.CLIENT_SECRET] },
    features: { devInteractions: { enabled: false } },
    pkce: { required: () => true },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => claimsOf(sub) }),
  });
  const serve = provider.callback();

  server.on("request", async (request, response) => {
    const url = new URL(request.url, provider.issuer);
    if (!url.pathname.startsWith("/interaction/")) return serve(request, response);
    const accountId = url.searchParams.get("login");
    if (!accountId)
      return response.writeHead(200, { "content-type": "text/html" }).end("<form><input name=login></form>");
    const grant = new provider.Grant({ accountId, clientId: "tollgate" });
    grant.addOIDCScope("openid profile email groups");
    await provider.interactionFinished(request, response, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  });
  console.log(`listening on port ${port}.`);
}

main();
