import { parse, serialize } from "hono/utils/cookie";
import { html } from "../../../proto/report/html.ts";
import { passwordOf } from "../../../proto/support/bearer-token.ts";
import { GatewayError } from "../../core/errors.ts";
import type { ReplyHeaders, RequestHeaders } from "../../core/headers.ts";
import type { Exchange } from "../context.ts";
import type { Endpoint } from "../lifecycle.ts";
import { headersOf, notice, pageOf, type View } from "./layout.ts";
import { SIGN_IN_LIFETIME_MS, type SignInParts, SignIns } from "./sign-ins.ts";

export type Visit = Exchange<unknown>;
/** A view to show, or the path to go on to. */
type Answer = View | string;

export interface SiteTerms<Who> {
  /** Its pages are under `/<name>`. */
  readonly name: string;
  /** What a person signs in with. */
  readonly keyLabel: string;
  /** Throws a 401 unless the credential opens these pages. */
  authenticate(credential: string): Who | Promise<Who>;
  holderOf(who: Who): string;
  home(who: Who): Promise<View>;
  /** Its home is most needed when the store is away, so the form then shows it without a sign-in. */
  readonly opensWithoutStore?: boolean;
}

/** Pages that people sign in to. A program sends its key in `Authorization` instead. */
export class Site<Who> {
  readonly #terms: SiteTerms<Who>;
  readonly #signIns: SignIns;
  readonly #path: string;
  readonly #cookieName: string;

  constructor(terms: SiteTerms<Who>, parts: SignInParts) {
    this.#terms = terms;
    this.#signIns = new SignIns(parts);
    this.#path = `/${terms.name}`;
    this.#cookieName = `kvfence_${terms.name}`;
  }

  /** Its home, and the ways in and out. */
  get routes(): Endpoint[] {
    return [
      this.route("GET", "", this.#terms.home),
      { ...this.#open("POST", "/sign-in", (visit) => this.#signIn(visit)), takesForm: true },
      this.#open("POST", "/sign-out", (visit) => this.#signOut(visit)),
    ];
  }

  route(
    method: "GET" | "POST",
    subpath: string,
    answer: (who: Who, visit: Visit) => Promise<Answer>,
  ): Endpoint {
    return this.#open(method, subpath, async (visit) => {
      const given = passwordOf(visit.headers.authorization?.toString());
      const credential = given ?? (await this.#signIns.credentialOf(this.#ticketOf(visit)));
      const answered = await answer(await this.#authenticate(credential), visit);
      if (typeof answered === "string") return visit.reply.send(303, "", { location: answered });
      const signOutPath = given === undefined ? `${this.#path}/sign-out` : undefined;
      visit.reply.send(200, pageOf(answered, signOutPath), headersOf(answered));
    });
  }

  /** A browser gets its errors as pages. */
  #open(method: "GET" | "POST", subpath: string, run: (visit: Visit) => Promise<void>): Endpoint {
    const answer = async (visit: Visit): Promise<void> => {
      try {
        if (method === "POST" && !isSameOrigin(visit.headers)) throw foreignForm();
        await run(visit);
      } catch (error) {
        const isBrowser = visit.headers.accept?.includes("text/html");
        if (!(isBrowser && error instanceof GatewayError)) throw error;
        visit.note({ failure: error });
        const isFirstVisit = method === "GET" && this.#ticketOf(visit) === "";
        const view = this.#errorView(error, isFirstVisit);
        // Under `Basic`, the browser would ask for the key itself, and never forget it.
        const challenge = error.status === 401 && { "www-authenticate": "Bearer" };
        visit.reply.send(error.status, pageOf(view), { ...headersOf(view), ...challenge });
      }
    };
    return { method, path: this.#path + subpath, authenticate: () => undefined, answer };
  }

  async #authenticate(credential: string | undefined): Promise<Who> {
    const { name, keyLabel, authenticate } = this.#terms;
    try {
      return await authenticate(credential ?? "");
    } catch (error) {
      if (!(error instanceof GatewayError) || error.status !== 401) throw error;
      const challenge = `Basic realm="kvfence ${name}", charset="UTF-8"`;
      const advice = `Give ${keyLabel} as a bearer token, or as the password with any name.`;
      throw new GatewayError("invalid_api_key", advice, { challenge });
    }
  }

  async #signIn(visit: Visit): Promise<void> {
    const { holderOf, home, opensWithoutStore } = this.#terms;
    const credential = String((await visit.readBody()).body.key ?? "").trim();
    const who = await this.#authenticate(credential);
    const ticket = await this.#signIns
      .begin(holderOf(who), credential)
      .catch((error) => (opensWithoutStore ? undefined : Promise.reject(error)));
    if (ticket !== undefined) {
      return visit.reply.send(303, "", this.#homeWith(ticket, SIGN_IN_LIFETIME_MS, visit));
    }
    const view = await home(who);
    const warning = html`<p class="quiet">The state store cannot keep your sign-in, so this page is shown once.</p>`;
    const once = { ...view, body: [warning, view.body], refreshSeconds: undefined };
    visit.reply.send(200, pageOf(once), headersOf(once));
  }

  async #signOut(visit: Visit): Promise<void> {
    const headers = this.#homeWith("", 0, visit);
    try {
      await this.#signIns.end(this.#ticketOf(visit));
      visit.reply.send(303, "", headers);
    } catch (error) {
      if (!(error instanceof GatewayError)) throw error;
      const text =
        "This browser is signed out, but the state store is away, so a copy of its cookie would work until it expires.";
      const view = { title: "Signed out here only", body: notice("inconclusive", text) };
      visit.reply.send(error.status, pageOf(view), { ...headers, ...headersOf(view) });
    }
  }

  #ticketOf({ headers }: Visit): string {
    return parse(String(headers.cookie ?? ""), this.#cookieName)[this.#cookieName] ?? "";
  }

  /** The form's origin tells whether the browser uses TLS, also where a proxy ends that. */
  #homeWith(ticket: string, lifetimeMs: number, { headers }: Visit): ReplyHeaders {
    const cookie = serialize(this.#cookieName, ticket, {
      path: this.#path,
      maxAge: lifetimeMs / 1000,
      httpOnly: true,
      sameSite: "Lax",
      secure: String(headers.origin).startsWith("https:"),
    });
    return { location: this.#path, "set-cookie": cookie };
  }

  #errorView({ status, code, message }: GatewayError, isFirstVisit: boolean): View {
    const { name, keyLabel, opensWithoutStore } = this.#terms;
    const title = `kvfence ${name}`;
    const form = html`<form method="post" action="${this.#path}/sign-in">
      <p><label>Sign in with ${keyLabel}.<input name="key" type="password" autocomplete="current-password" required autofocus></label></p>
      <button>Sign in</button>
    </form>`;
    if (status === 401) {
      const refusal =
        "That key does not open this page, or your sign-in has ended. Nothing was done.";
      return { title, body: [!isFirstVisit && notice("inconclusive", refusal), form] };
    }
    const hasWayIn = opensWithoutStore && code === "state_unavailable";
    const back = html`<p><a href="${this.#path}">Back to ${name}</a></p>`;
    return { title, body: [notice("leak", `${message} (${code})`), hasWayIn ? form : back] };
  }
}

export function foreignForm(): GatewayError {
  return new GatewayError("origin_refused", "Only this gateway's own page can post this.");
}

/** Browsers send the first header only to secure and local sites. It holds behind a proxy too. */
function isSameOrigin({ "sec-fetch-site": site, origin, host }: RequestHeaders): boolean {
  if (site !== undefined) return site === "same-origin";
  return URL.parse(String(origin))?.host === host;
}
