# Build from the repository's root: docker build -f deploy/Dockerfile -t kvfence:0.1.0 .
ARG NODE_IMAGE=node:22-bookworm-slim

FROM ${NODE_IMAGE} AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build
# ONNX Runtime is about 300 MB, and only the built-in worker needs it: ONNX_RUNTIME=include.
ARG ONNX_RUNTIME=omit
RUN npm prune --ignore-scripts --omit=dev --${ONNX_RUNTIME}=optional

FROM ${NODE_IMAGE}
WORKDIR /app
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
COPY --from=build /app/proto/worker/worker.proto proto/worker/
COPY --from=build /app/bench/worker/transformers_baseline.py bench/worker/
COPY --from=build /app/package.json /app/LICENSE ./
RUN chmod +x dist/cli.js \
  && ln -s /app/dist/cli.js /usr/local/bin/kvfence \
  && install -d -o node -g node /var/lib/kvfence

ENV NODE_ENV=production KVFENCE_CACHE=/var/lib/kvfence/cache
WORKDIR /var/lib/kvfence
# The image's `node` user, by number, since Kubernetes cannot check runAsNonRoot against a name.
USER 1000:1000
EXPOSE 8080 8081
ENTRYPOINT ["kvfence"]
CMD ["serve", "--config", "/etc/kvfence/kvfence.yaml"]
