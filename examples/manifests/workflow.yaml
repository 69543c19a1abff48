# One task measures a word, two use the result side by side, and a last one waits for both.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: letters-
spec:
  entrypoint: main
  arguments:
    parameters:
      - {name: word, value: overlay}
  templates:
    - name: main
      dag:
        tasks:
          - {name: measure, template: measure}
          - name: scale
            template: say
            depends: measure
            withItems: [2, 3]
            arguments:
              parameters:
                - {name: text, value: "{{item}} times {{tasks.measure.outputs.result}} letters"}
          - name: finish
            template: say
            depends: scale
    - name: measure
      retryStrategy: {limit: 2}
      script:
        image: busybox
        command: [sh]
        env:
          - {name: WORD, value: "{{workflow.parameters.word}}"}
        source: |
          echo "${#WORD}"
    - name: say
      inputs:
        parameters:
          - {name: text, default: done}
      container:
        image: busybox
        command: [echo, "{{inputs.parameters.text}}"]
