// Shorthands for finding elements.

export const getElement = (id) => document.getElementById(id);
export const queryAll = (selector) => [...document.querySelectorAll(selector)];
