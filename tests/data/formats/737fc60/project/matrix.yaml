version: 1
images:
  app:
    base: base.tar
    copy: {src: /opt/app}
    env: {PYTHONPATH: "/opt/app:$PYTHONPATH"}
    run: [cat /opt/app/data.txt]
    tests: {passes: "true", fails: "false"}
  every-key:
    default: false
    matrix: {python: 3.11.10, rocm: 6.4.2, size: small}
    from: {rocm: host}
    sites: [frontier]
    base: debian:12
    apt: [git]
    conda: [zlib]
    pip: ["-e lib[web]", einops]
    requirements: requirements.txt
    compile: {no_build_isolation: [einops], pip: [cython], apt: [make], env: {A: ""}}
    copy: {src: /opt/app}
    run: [echo one]
    env: {EMPTY: "", PATH: "$PATH:/opt/app"}
    labels: {team: physics}
    compression: zstd
    debug_info: true
  own:
    default: false
    definition: own.def
    context: .
    args: {tag: "13"}
