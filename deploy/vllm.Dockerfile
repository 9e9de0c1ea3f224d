# The makers' vLLM with kvfence's plugin installed and switched on. Build from the repository's root:
#   docker build -f deploy/vllm.Dockerfile -t kvfence-vllm:0.1.0 .
ARG VLLM_IMAGE=vllm/vllm-openai:v0.36.0

FROM ${VLLM_IMAGE}
COPY workers/cache-rules /opt/kvfence/cache-rules
COPY workers/vllm-plugin /opt/kvfence/vllm-plugin
RUN python3 -m pip install --no-cache-dir /opt/kvfence/vllm-plugin
ENV VLLM_PLUGINS=kvfence
ENTRYPOINT ["vllm", "serve", "--scheduler-cls=kvfence_vllm.scheduler.FencedScheduler"]
