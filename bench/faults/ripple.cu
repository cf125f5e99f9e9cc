// A user's extension module. ripple.run() raises an error unless its kernel computes on the GPU.
#include <Python.h>

#ifdef __CUDACC__
__global__ void twice(float* value) { *value *= 2; }
#endif

static PyObject* run(PyObject*, PyObject*) {
#ifdef __CUDACC__
    float value = 21, *copy = nullptr;
    cudaMalloc(&copy, sizeof value);
    cudaMemcpy(copy, &value, sizeof value, cudaMemcpyHostToDevice);
    twice<<<1, 1>>>(copy);
    cudaError_t status = cudaGetLastError();
    cudaMemcpy(&value, copy, sizeof value, cudaMemcpyDeviceToHost);
    if (value == 42) Py_RETURN_NONE;
    return PyErr_Format(PyExc_RuntimeError, "%s", cudaGetErrorString(status));
#else
    return PyErr_Format(PyExc_RuntimeError, "Not compiled with CUDA support");
#endif
}

static PyMethodDef methods[] = {{"run", run, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ripple", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_ripple() { return PyModule_Create(&definition); }
