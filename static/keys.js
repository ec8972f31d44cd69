// Map a key event to a shortcut, on any keyboard layout.

const NON_LATIN = /^(?![\p{Script=Latin}0-9])[\p{L}\p{M}\p{Nd}؟]+$/u;
const US_PUNCTUATION = {
  BracketLeft: "[",
  BracketRight: "]",
  Comma: ",",
  Period: ".",
  Minus: "-",
  Equal: "=",
  Slash: "?",
};

// A Latin letter is its own shortcut at any position, as on AZERTY and Dvorak. A character of
// another script stands for that of the same key on a US keyboard. The result is in lower case.
export function getShortcutKey({ key = "", code = "", shiftKey }) {
  const usCharacter = /^(?:Key|Digit)(.)$/.exec(code)?.[1].toLowerCase() ?? US_PUNCTUATION[code];
  // AZERTY and Czech type the digits with Shift.
  const isDigitKey = code.startsWith("Digit") && !shiftKey && !/^[-+=\d]$/.test(key);
  const isHebrewW = code === "KeyW" && key === "'";
  const usesPosition = NON_LATIN.test(key) || isDigitKey || isHebrewW;
  return (usesPosition && usCharacter) || key.toLowerCase();
}
