import { unescape as decode } from "node:querystring";
import { errorBodyAt, withOneVersion } from "../apis/routes.ts";
import { GatewayError } from "../core/errors.ts";
import type { Endpoint, HttpRoute } from "../pipeline/lifecycle.ts";

export type Router = (method: string, url: string) => Endpoint;

/** Finds each request's endpoint. An unknown route gets one too, that refuses in its API's own shape. */
export function routerOf(routes: readonly HttpRoute[]): Router {
  const routeAt = (path: string): HttpRoute | undefined =>
    routes.find((each) =>
      each.path.endsWith("/") ? path.startsWith(each.path) : path === each.path,
    );
  return (method, url) => {
    const sent = pathOf(url);
    const path = routeAt(sent) ? sent : withOneVersion(sent);
    const route = routeAt(path);
    if (route?.method === (method === "HEAD" ? "GET" : method)) {
      const { endpoint } = route;
      return typeof endpoint === "function"
        ? endpoint(decode(path.slice(route.path.length)))
        : endpoint;
    }
    if (route?.path === path) {
      const { method: allow } = route;
      return refusing(
        path,
        new GatewayError("method_not_allowed", `Use ${allow} here.`, { allow }),
      );
    }
    const paths = routes.map((each) => each.path).filter((each) => !each.endsWith("/"));
    return refusing(path, new GatewayError("not_found", `The routes are: ${paths.join(", ")}.`));
  };
}

/** With no query and no final slash. */
function pathOf(url: string): string {
  // Parsing costs as much as the rest of a small request's routing, and most URLs need none.
  if (/^(\/[\w-]+)+$/.test(url)) return url;
  const whole = url.startsWith("/") ? `http://gateway${url}` : url;
  const path = URL.canParse(whole) ? new URL(whole).pathname : "";
  // An escaped slash stays as it is, or it would get past a proxy's rules for paths.
  return path.replace(/%(?!2f|25)[0-7][0-9a-f]/gi, (escaped) => decode(escaped)).replace(/\/$/, "");
}

function refusing(path: string, error: GatewayError): Endpoint {
  return {
    name: "unknown",
    authenticate: () => undefined,
    answer: () => Promise.reject(error),
    errorBody: (failure) => errorBodyAt(path, failure),
  };
}
